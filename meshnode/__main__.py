from meshnode.cli.main import main

main()
