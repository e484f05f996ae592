import sys

from froog.cli import main

sys.exit(main())
