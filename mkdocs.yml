site_name: netwright
site_dir: build/site
use_directory_urls: false # so that the site also works from a folder on disk
strict: true
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another site

extra_css:
  - site.css

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - A nonlinear model in a MILP solver: tutorials/milp.md
      - Checking a network: tutorials/verification.md
      - A small model of a moving front: tutorials/simulation.md
      - From a finite-element run to ParaView: tutorials/finite-elements.md
      - From a trained KAN to a proof, a solver and C: tutorials/kan.md
      - Does it need depth?: tutorials/theory.md
  - Guides to building networks:
      - guides/compile.md
      - guides/published.md
      - guides/activations.md
      - guides/sampled.md
      - guides/fit.md
      - guides/frontier.md
      - guides/constructions.md
      - guides/kan.md
      - guides/clusters.md
  - Guides to checking and using them:
      - guides/checker.md
      - guides/verify.md
      - guides/inspect.md
      - guides/reports.md
      - guides/evaluation.md
      - guides/export.md
      - guides/firmware.md
      - guides/milp.md
      - guides/models.md
  - Guides to reduced models:
      - guides/reduced.md
      - guides/meshes.md
      - guides/equations.md
      - guides/widths.md
      - guides/deep-reduced.md
  - Guides to theory:
      - guides/harmonics.md
      - guides/sampled-shallow.md
      - guides/separation.md
      - guides/flatten.md
      - guides/zonotopes.md
      - guides/valleys.md
      - guides/training.md
      - guides/unrolled.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/json.md
      - reference/formulas.md
      - reference/proved.md
      - reference/limits.md
      - reference/files.md
      - reference/proof.md
      - reference/tables.md
      - reference/snapshots.md
      - reference/reduced-files.md
      - reference/milp.md
      - reference/benchmarks.md
  - Mathematics:
      - mathematics/sources.md
      - mathematics/compiler.md
      - mathematics/checker.md
      - mathematics/lower-bounds.md
      - mathematics/verification.md
      - mathematics/milp.md
      - mathematics/models.md
      - mathematics/firmware.md
      - mathematics/kan.md
      - mathematics/superposition.md
      - mathematics/reduced.md
      - mathematics/widths.md
      - mathematics/harmonics.md
      - mathematics/separation.md
      - mathematics/flattening.md
      - mathematics/zonotopes.md
      - mathematics/landscape.md
      - mathematics/unrolled.md
  - Development:
      - architecture.md
