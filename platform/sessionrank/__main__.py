from sessionrank.cli import main

main()
