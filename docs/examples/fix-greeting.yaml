apiVersion: hangar.dev/v1alpha1
kind: Session
metadata:
  name: fix-greeting
  namespace: hangar-sandboxes
spec:
  repository: app
  person: member1@example.com
---
apiVersion: hangar.dev/v1alpha1
kind: Dispatch
metadata:
  name: fix-greeting-1
  namespace: hangar-sandboxes
spec:
  session: fix-greeting
  person: member1@example.com
  # A real model needs only the first line. The scripted one cannot think, so the second tells it what to do.
  prompt: |
    ./test.sh fails because the greeting is misspelt. Fix it, commit and push.
    run: sed -i s/Helo/Hello/ greet.sh && ./test.sh && git commit -qam 'Fix the greeting' && git push -q
