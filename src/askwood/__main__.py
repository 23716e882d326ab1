from askwood.cli.main import main

main()
