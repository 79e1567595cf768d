"""The file tools of the built-in agent. All but `tools.py` is blocking code."""
