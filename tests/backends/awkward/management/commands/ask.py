from django.core.management import BaseCommand


class Command(BaseCommand):
    def handle(self, **options):
        self.stdout.write("About to ask.")
        return input("Are you sure? ")
