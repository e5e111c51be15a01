"""Why is this session slow, and which plugin is at fault?"""
