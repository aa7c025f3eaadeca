from meshnode.cli.entry import main

main()
