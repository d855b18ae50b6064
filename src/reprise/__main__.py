from reprise.tools.cli import main

main()
