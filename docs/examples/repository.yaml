# The local stack's Repository. A platform team writes one for each of its repositories.
apiVersion: hangar.dev/v1alpha1
kind: Repository
metadata:
  name: app
  namespace: hangar-sandboxes
spec:
  url: http://10.250.0.1:3000/acme/app.git
  forge: Gitea
  credential: acme
  defaultBranch: main
  protectedBranches: ["release/*"]
  customBranches: Members
  projectSettings: All
