from podsteward.cli.main import main

main()
