import secrets
import signal
import socket
import subprocess
import sys
import time

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from django_periodic.models import Entry
from shop.history import replay_last_day
from shop.models import Product

HOST = "127.0.0.1"


class Command(BaseCommand):
    help = "Sets the shop up, then serves the admin and runs the scheduler until Ctrl-C."

    def add_arguments(self, parser):
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args, port, **options):
        self.require_free(port)
        call_command("migrate", verbosity=0)
        password = self.reset_login()
        if Product.objects.exists():
            call_command("seed_shop")  # which adds only what is missing
        else:
            self.stdout.write("Running the shop's last 24 hours, which takes a few seconds.")
            # A KeyboardInterrupt inside a job would only fail that run, and the day would go on.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            replay_last_day()
        self.start_export()
        self.stdout.write(
            f"\n  Admin     http://{HOST}:{port}/\n  Username  demo\n  Password  {password}\n\n"
            "Ctrl-C stops the demo.\n\n"
        )
        self.stdout.flush()
        self.run_together(["runserver", "--noreload", "--insecure", f"{HOST}:{port}"], ["runbeat"])

    def require_free(self, port):
        try:
            socket.create_server((HOST, port)).close()
        except (OSError, OverflowError) as error:
            advice = "Choose another, as in: make demo PORT=8001"
            raise CommandError(f"Cannot serve on port {port}: {error}. {advice}") from None

    def reset_login(self):
        password = secrets.token_urlsafe(12)
        user, _ = User.objects.get_or_create(username="demo")
        user.is_staff = user.is_superuser = True
        user.set_password(password)
        user.save()
        return password

    def start_export(self):
        """Start the long job, unless a run of it is waiting to go on from the last Ctrl-C."""
        for entry in Entry.objects.filter(name="export orders"):
            if not entry.runs.filter(finished_at=None).exists():
                entry.run_now()

    def run_together(self, *commands):
        """Until a signal comes, or one of them ends."""
        children, signals = [], []

        def stop_children():
            for child in children:
                child.terminate()

        def on_signal(number, frame):
            signals.append(number)
            if len(signals) > 1:
                stop_children()  # which runbeat takes as the order to exit at once

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, on_signal)
        for command in commands:
            # In sessions of their own, or each would get Ctrl-C from the terminal as well.
            manage = [sys.executable, settings.BASE_DIR / "manage.py", *command]
            children.append(subprocess.Popen(manage, start_new_session=True))
        while not signals and all(child.poll() is None for child in children):
            time.sleep(0.1)
        ended = [child.args[2] for child in children if child.poll() is not None]
        stop_children()
        for child in children:
            child.wait()
        if ended and not signals:
            raise CommandError(f"{ended[0]} stopped by itself; its output above says why.")
