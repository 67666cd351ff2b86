# `make docs` builds this into site/. Paths are from the repository's root: see tools/site_pages.py.
site_name: metalearn
site_description: Meta-learning with generalisation guarantees, in functional JAX
strict: true
use_directory_urls: false  # The site then opens from disk, with no server.
hooks: [tools/site_pages.py]
watch: [README.md, CONTRIBUTING.md, metalearn]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # It would fetch its fonts from the network.
  features: [content.code.copy, navigation.sections, navigation.top]

extra_css: [docs/site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as GitHub gives the plain files.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Start here:
      - docs/tutorials/classifier.md
      - docs/tutorials/tickets.md
      - docs/tutorials/research.md
      - docs/tutorials/grain.md
      - docs/ideas.md
  - Guides:
      - docs/classifiers.md
      - docs/labelling.md
      - docs/data.md
      - docs/backbones.md
      - docs/running.md
      - docs/studies.md
      - docs/run-folder.md
      - docs/natural-tasks.md
      - docs/metric.md
      - docs/library.md
      - docs/your-own.md
      - docs/extending.md
      - docs/devices.md
  - Guarantees:
      - docs/guarantees.md
      - docs/answers.md
      - docs/forecast.md
      - docs/information.md
  - Reference:
      - docs/reference/everyday.md
      - docs/reference/commands.md
      - docs/reference/building-blocks.md
  - Results:
      - Overview: docs/results.md
      - docs/results/classifiers.md
      - docs/results/answers.md
      - docs/results/labelling.md
      - docs/results/new-tasks.md
      - docs/results/lml.md
      - docs/results/central-claim.md
      - docs/results/baselines.md
      - docs/results/information.md
      - docs/results/speed.md
  - Theory:
      - docs/papers.md
      - docs/departures.md
      - docs/proofs/certificates.md
      - docs/proofs/answers.md
      - docs/proofs/forecast.md
      - docs/proofs/information.md
  - CHANGELOG.md
  - CONTRIBUTING.md
