from lulu.cli import main

main()
