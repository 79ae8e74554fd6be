from qpbridge.cli import main

main()
