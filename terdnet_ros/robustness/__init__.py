"""The paper's test of misalignment, for the library and for the live node."""
