"""The broker: a thread in each keeper, which answers the system calls that seccomp hands over from its worker.

It does one of three things with a call. It refuses it, and tells the host what was lacking. It makes the call itself,
where the policy allows something that the kernel's rules cannot express. Or it lets the call go on to those rules.

Two invariants keep that safe, since the caller's other threads can change memory, descriptors and links at any moment:

1. The broker acts only on its own copy of the arguments, and on an object that it has pinned and then judged.
2. A call goes on only if the kernel would refuse whatever the caller might have put in its place.

It runs in the keeper, not the host, so that a busy host delays no worker, and no worker delays another.
"""
