site_name: jaxglm
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - model.md
  - fitting.md
  - tables.md
  - formulas.md
  - routes.md
  - jax.md
  - many.md
  - genomics.md
  - devices.md
  - inference.md
  - terms.md
  - penalties.md
  - estimated.md
  - constraints.md
  - sklearn.md
  - statuses.md
  - performance.md
  - api.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
