"""Provisioned nodes on loopback, each started by its own command."""

from support import HEDGEROW, eventually, free_ports

from hedgerow.plan import Plan


class Deployment:
    def __init__(self, processes, *overrides):
        self._processes = processes
        topology = Plan.load(None, overrides).topology
        names = [*topology.servers, *topology.clients]
        addresses = iter(f"127.0.0.1:{port}" for port in free_ports(2 * len(names)))
        self.metrics = {name: next(addresses) for name in names}
        self.overrides = [
            *overrides,
            *(f"nodes.{name}.address={next(addresses)}" for name in topology.servers),
            *(f"nodes.{name}.metrics={address}" for name, address in self.metrics.items()),
        ]
        self.running = {}

    def start(self, command, *names, extra=(), **options):
        kits = [f"kits/{name}" for name in names]
        self.running[names[0]] = self._processes.start(
            names[0], HEDGEROW, command, *kits, *extra, **options
        )

    def wait_for(self, name, text):
        eventually(lambda: text in self._processes.log(name))

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()

    def exit_codes(self):
        return {process.wait(120) for process in self.running.values()}
