from jaxdial.cli import main

main()
