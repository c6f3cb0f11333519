// The state of one debugger, and who is told when it changes.

export class Store {
  constructor(state) {
    this.state = state;
    this.watchers = new Set();
  }

  set(changes) {
    const changed = Object.keys(changes).filter((key) => this.state[key] !== changes[key]);
    Object.assign(this.state, changes);
    for (const watcher of [...this.watchers]) {
      // An earlier watcher may have closed the view that a later one belongs to.
      if (this.watchers.has(watcher) && watcher.keys.some((key) => changed.includes(key))) watcher.run();
    }
  }

  /** Runs now, and after each change to one of `keys`, until `signal` aborts. */
  watch(keys, run, signal) {
    const watcher = { keys, run };
    this.watchers.add(watcher);
    signal.addEventListener("abort", () => this.watchers.delete(watcher));
    run();
  }
}
