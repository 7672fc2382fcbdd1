site_name: rbmkit
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Parameters that are described together have no types.
            docstring_options: { warnings: false }
            inherited_members: true
            show_root_heading: true
            show_source: false
nav:
  - Tutorials:
      - index.md
      - tutorial.md
      - deep.md
      - couplings.md
      - lattices.md
      - sequences.md
      - neurons.md
      - words.md
  - Guides:
      - usage.md
      - command.md
      - training.md
      - scoring.md
      - tables.md
      - clusters.md
      - files.md
      - plots.md
      - scaling.md
      - gpu.md
      - migrating.md
      - objectives.md
  - Reference:
      - api.md
      - formats.md
      - limits.md
      - benchmarks.md
  - For contributors:
      - architecture.md
