from ._command.main import main

raise SystemExit(main())
