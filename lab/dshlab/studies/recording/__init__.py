"""Which plugin keeps the user waiting in their own running DSH?"""
