"""Code that `setup.py` uses to compile a wheel. It is not installed."""
