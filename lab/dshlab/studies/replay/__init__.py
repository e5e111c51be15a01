"""How long does the token meter's replay take?"""
