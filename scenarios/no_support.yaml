# What if some cells are never exposed? No weight can make up for a click that cannot happen.
name: no-support
world:
  users: 500
  items: 200
sweep:
  world.no_support: [0.05, 0.2, 0.5]
audit:
  losses: log
  predictions: popularity
  estimators: [naive, ips, nonnegative_ips]
  expect: {ips: biased, nonnegative_ips: biased}
