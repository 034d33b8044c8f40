from lowtune.cli.main import main

main()
