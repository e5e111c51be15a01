"""The measured sweep: prefixes of one session, resumed cold in the real harness."""
