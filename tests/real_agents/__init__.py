"""`make agents`: the real coding agents, driven by a stand-in model where only loopback can be reached."""
