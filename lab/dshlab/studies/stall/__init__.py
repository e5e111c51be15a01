"""What can stall the first turn after a restart?"""
