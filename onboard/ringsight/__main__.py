from ringsight.cli.main import main

raise SystemExit(main())
