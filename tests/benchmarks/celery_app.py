from tests.benchmarks.adapters._celery import make_app

app = make_app()
