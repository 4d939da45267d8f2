"""The app in which the manual's examples run. Each page becomes its module `shop.jobs`."""
