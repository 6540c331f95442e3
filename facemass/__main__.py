import sys

from facemass.cli.main import main

sys.exit(main())
