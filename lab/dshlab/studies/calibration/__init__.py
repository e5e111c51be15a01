"""When should a session be compacted?"""
