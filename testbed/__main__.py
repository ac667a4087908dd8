"""`python -m testbed`, for where the command is not on the path."""

from testbed.cli import app

if __name__ == "__main__":
    app(prog_name="testbed")
