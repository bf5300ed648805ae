"""What callers and operators can do. The tools, the CLI and the console all call these, and hold no policy."""
