from nli_dist.cli.main import main

main()
