from mlpack.cli.main import main

main()
