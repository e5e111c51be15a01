"""What poisons a log, and what cures it?"""
