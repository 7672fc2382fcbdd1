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
  - index.md
  - tutorial.md
  - command.md
  - formats.md
  - usage.md
  - training.md
  - clusters.md
  - scoring.md
  - tables.md
  - deep.md
  - couplings.md
  - sequences.md
  - migrating.md
  - words.md
  - plots.md
  - files.md
  - scaling.md
  - objectives.md
  - api.md
  - benchmarks.md
  - limits.md
  - architecture.md
