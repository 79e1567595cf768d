from smarthole_actors.cli import main

main()
