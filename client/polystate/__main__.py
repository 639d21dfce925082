from polystate.cli import main

main()
