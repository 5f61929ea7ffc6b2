// CommonJS in both builds, because only there can one source file name its own folder.
import path = require('node:path');

/** Where scripts/build.js puts the page's files. */
export = path.join(__dirname, '../../console-page');
