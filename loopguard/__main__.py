from loopguard.cli import main

main()
