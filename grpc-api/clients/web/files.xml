<?xml version="1.0" encoding="UTF-8"?>
<gresources>
  <gresource prefix="/viewer">
    <file>index.html</file>
    <file>input.js</file>
    <file>view.css</file>
    <file>view.js</file>
  </gresource>
</gresources>
