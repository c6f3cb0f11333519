"""`python -m passlab` is the `passlab` command."""

from passlab.cli import main

raise SystemExit(main())
