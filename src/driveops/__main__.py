from driveops.cli import main

main()
