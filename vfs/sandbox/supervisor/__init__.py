"""The helper processes of a session, which import only the standard library and `syscalls`.

- The *spawner* starts once for each calling process, because starting Python takes longer than
  starting a sandbox. It forks the supervisors, and removes what they leave on the host. After a
  session it forks the next supervisor in advance, which mounts nothing until it is used.
- A *supervisor* owns the private mount namespace of one session, runs the driver's calls there,
  and starts bubblewrap with an idle process that holds the sandbox's namespaces.
- Its *launcher* enters those namespaces and starts each command. It stays outside the PID
  namespace, so programs can neither see nor signal it.
"""
