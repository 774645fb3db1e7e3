import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a user's client.py would hide our package.
    if not sys.flags.safe_path and Path.cwd() != Path(__file__).parent.parent:
        del sys.path[0]
    from hedgerow.cli import main

    main()
