site_name: django_periodic
site_description: Periodic jobs for Django
site_dir: build/docs
# Links end in .html, so that the site also opens from the disk.
use_directory_urls: false

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false # the theme's fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - tutorial.md
  - upgrading.md
  - How-to guides:
      - Writing jobs:
          - how-to/testing.md
          - how-to/long-jobs.md
          - how-to/syncs.md
          - how-to/reminders.md
          - how-to/secrets.md
          - how-to/renaming.md
          - how-to/django-tasks.md
      - Deciding when and where:
          - how-to/chains.md
          - how-to/concurrency.md
          - how-to/queues.md
          - how-to/calendars.md
          - how-to/tenants.md
          - how-to/user-schedules.md
      - In production:
          - how-to/deploying.md
          - how-to/monitoring.md
          - how-to/chat.md
          - how-to/error-tracking.md
          - how-to/incidents.md
          - how-to/staging.md
      - Moving in:
          - how-to/move-from-celery.md
          - how-to/move-from-cron.md
          - how-to/export-and-import.md
  - Reference:
      - reference/glossary.md
      - reference/jobs.md
      - reference/schedules.md
      - reference/backends.md
      - reference/admin.md
      - reference/commands.md
      - reference/settings.md
      - api.md
  - Explanation:
      - explanation/guarantees.md
      - explanation/architecture.md
      - explanation/performance.md
