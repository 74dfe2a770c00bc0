from skyspot.cli.app import main

main()
