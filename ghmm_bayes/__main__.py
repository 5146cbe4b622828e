"""Entry point of ``python -m ghmm_bayes``, which is equivalent to the ``ghmm-bayes`` command."""

from ghmm_bayes.cli import main

raise SystemExit(main())
